"""Rewrites of rare ops into the core that back ends lower."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {
    "hlo-batch-norm-expander": "passes.expand.expand:BatchNormExpander",
    "hlo-expand": "passes.expand.expand:Expand",
}
