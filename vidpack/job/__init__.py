"""One run: plan it against the ledger, schedule it, commit it, report it."""
