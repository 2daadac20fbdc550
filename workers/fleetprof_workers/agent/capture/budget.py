"""The CPU budget that all sampling on a node shares."""


class NodeBudget:
    """Max-min fair shares: what one holder doesn't need is divided among the others."""

    def __init__(self, cores: float) -> None:
        self._cores = cores
        self._demands: dict[object, float] = {}

    def claim(self, holder: object, demand: float) -> float:
        """Records the cores that `holder` wants, and returns the most that it may use."""
        self._demands[holder] = demand
        left = self._cores
        others = sorted(wanted for other, wanted in self._demands.items() if other is not holder)
        for served, wanted in enumerate(others):
            even_share = left / (len(others) - served + 1)
            if wanted > even_share:
                return even_share
            left -= wanted
        return left

    def release(self, holder: object) -> None:
        self._demands.pop(holder, None)
