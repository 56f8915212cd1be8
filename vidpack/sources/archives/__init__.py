"""Videos inside tar, zip and Parquet files."""
