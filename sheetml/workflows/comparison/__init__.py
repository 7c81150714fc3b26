"""The comparison of several fitted workbooks."""
