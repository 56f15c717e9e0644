"""The deployment forms, the package format and SavedModel export."""
