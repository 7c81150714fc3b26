"""The sheets, styles and charts that sheetml adds to a package."""
