"""The complete search for a gang's arrangement in one domain, for when the first try fails."""
