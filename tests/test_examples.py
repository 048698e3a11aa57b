"""The examples check their own results."""

from xdsl_hlo.examples import pairwise_sum, simulation_gradient
from xdsl_hlo.tools import hlo_run


def test_simulation_gradient():
    simulation_gradient.main()


def test_pairwise_sum():
    pairwise_sum.main()


def test_the_bundled_training_step(capsys):
    hlo_run.main(["--example", "--check", "--memory-limit", "8MiB"])
    assert "the results match" in capsys.readouterr().out
