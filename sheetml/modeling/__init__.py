"""Read, fit and apply templates, as their Roles sheets describe them."""
