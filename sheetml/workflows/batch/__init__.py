"""Many fits: of workbooks, saved models or groups of rows."""
