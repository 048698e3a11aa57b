"""Running a program slice by slice."""

# Each pass, and where its class is.
PASSES = {
    "hlo-tile": "passes.tiling.tile:Tile",
    "hlo-checkpoint-loops": "passes.tiling.checkpoint:CheckpointLoops",
}
