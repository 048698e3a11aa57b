"""The parts of hlo-report: what it finds out, its charts, and its page."""
