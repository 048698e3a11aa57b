"""Grouping instructions into kernels."""

# Each pass, and where its class is.
PASSES = {
    "hlo-alternate-buffers": "passes.fusion.alternate:AlternateBuffers",
    "hlo-fuse": "passes.fusion.fuse:Fuse",
    "hlo-fuse-rows": "passes.fusion.rows:FuseRows",
    "hlo-library-calls": "passes.fusion.library_calls:LibraryCalls",
    "hlo-fusion-merger": "passes.fusion.fuse:MergeFusions",
    "hlo-lower-contractions": "passes.fusion.windows:LowerContractions",
    "hlo-reserve-scratch": "passes.fusion.scratch:ReserveScratch",
    "hlo-spell-out-short-dimensions": "passes.fusion.pairs:SpellOutShortDimensions",
}
