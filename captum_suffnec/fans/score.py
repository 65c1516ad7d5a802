"""PN, PS and PNS, from the changes that perturbations cause."""

from dataclasses import dataclass

from torch import Tensor

from captum_suffnec.core.explanation import table_of_examples


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FANSScore:
    """The dual-stage test's verdict on one set per example.

    Attributes:
        pn: The probability of necessity.
        ps: The probability of sufficiency.
        pns: ``pn * p_change + ps * p_no_change``, in [0, 1].
        p_change: P(A, B): the set is perturbed and the output moves.
        p_no_change: P(not A, not B): the rest is perturbed and the output stays.
        pns_at_noise: PNS at ``noise_threshold`` in place of ``threshold``.
        threshold: c, the least move that counts as a change.
        noise_threshold: The move that faint noise causes.
        radius: ``(B, 2)``; b on the set's features, and on the rest.
        n_neighbours: ``(B, 2)``; the reporting samples within each radius.
        status: ``"sparse"`` if a side has under 10 neighbours. The probabilities are then
            NaN, unless the radius was given.
    """

    pn: Tensor
    ps: Tensor
    pns: Tensor
    p_change: Tensor
    p_no_change: Tensor
    pns_at_noise: Tensor
    threshold: Tensor
    noise_threshold: Tensor
    radius: Tensor
    n_neighbours: Tensor
    status: list[str]

    def __repr__(self) -> str:
        return table_of_examples(
            lambda i: {"example": str(i), **self._test_cells(i), "status": self.status[i]},
            len(self.status),
        )

    def _test_cells(self, i: int) -> dict[str, str]:
        columns = {"PN": self.pn, "PS": self.ps, "PNS": self.pns, "at noise": self.pns_at_noise}
        cells = {name: f"{values[i]:.2f}" for name, values in columns.items()}
        return cells | {"neighbours": "/".join(map(str, self.n_neighbours[i].tolist()))}


def probabilities(changes: Tensor, members: Tensor, threshold: Tensor) -> dict[str, Tensor]:
    """The factual stage selects samples; the intervention stage counts among them."""
    moved, rest_moved = (changes > threshold.view(-1, 1, 1)).to(members).unbind(1)
    near_on_set, near_on_rest = members.unbind(1)

    def mean(values: Tensor, among: Tensor) -> Tensor:
        return (values * among).sum(1) / among.sum(1).clamp_min(1)

    stayed = 1 - rest_moved
    pn, ps = mean(stayed, near_on_set * moved), mean(moved, near_on_rest * stayed)
    p_change, p_no_change = mean(moved, near_on_set) / 2, mean(stayed, near_on_rest) / 2
    pns = pn * p_change + ps * p_no_change
    return {"pn": pn, "ps": ps, "pns": pns, "p_change": p_change, "p_no_change": p_no_change}
