"""The `hlo` dialect: ops by family, attributes, shapes, the schedule and the errors."""
