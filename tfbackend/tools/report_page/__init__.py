"""The page that `tfbackend report` writes."""
