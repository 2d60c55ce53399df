"""Build support and development checks. Not part of the installed package."""
