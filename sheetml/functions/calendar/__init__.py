"""Serial dates, date parsing and day count conventions."""
