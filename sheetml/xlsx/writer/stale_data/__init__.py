"""Remove the copies of replaced data from every part of a package."""
