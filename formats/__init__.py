"""HLO text in and out; StableHLO in."""
