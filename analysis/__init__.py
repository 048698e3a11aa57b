"""Facts about a module that passes and back ends share."""
