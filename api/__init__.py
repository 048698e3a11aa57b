"""An HLO compiler on xDSL."""
