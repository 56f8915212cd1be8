"""What a recipe means: frames, geometry and values. NumPy only."""
