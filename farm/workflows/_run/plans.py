"""Plans a run for each platform that it has devices of."""

from collections.abc import Callable, Iterable, Sequence

from farm.model.platforms import Platform, platform_of_sku
from farm.model.run.plan import Plan
from farm.spec.job import Job
from farm.workflows._run.options import SubmitOptions

__all__ = ["Plans"]


class Plans:
    """A run's plans, one per platform.

    They differ, because a suite that names no backend takes each platform's default. A cluster may
    have GPUs of any vendor, and nodes can join during the run. So the first plan is made at once,
    and another when a node of its platform appears.
    """

    def __init__(self, options: SubmitOptions, job: Job, platforms: Sequence[Platform]) -> None:
        """`platforms` are those that the run's devices may be of."""
        self._options, self._job = options, job
        self.first = self._first_plan(platforms)
        self._plans = {self.first.platform: self.first}
        self.on_added: Callable[[Plan], None] = lambda plan: None
        """It is called with each further plan, before that is used."""

    def on(self, sku: str) -> Plan:
        """Return the plan of a SKU's platform."""
        return self.of(platform_of_sku(sku))

    def largest(self, skus: Iterable[str]) -> Plan:
        """Return the largest plan that any of these SKUs runs."""
        return max(map(self.on, skus), key=lambda plan: plan.size, default=self.first)

    def of(self, platform: Platform) -> Plan:
        """Return a platform's plan. A GPU run that has only CPU backends keeps its first plan."""
        if "cpu" in (platform.kind, self.first.kind):
            return self.first
        if platform not in self._plans:
            self._plans[platform] = self._options.plan(self._job, platform, may_be_empty=True)
            self.on_added(self._plans[platform])
        return self._plans[platform]

    def _first_plan(self, platforms: Sequence[Platform]) -> Plan:
        """Return the first plan that needs a GPU. Raises UserError if no plan has a case."""
        for platform in platforms if platforms[1:] else ():
            plan = self._options.plan(self._job, platform, may_be_empty=True)
            if any(self._job.backends.get(each.case.backend) != "cpu" for each in plan.entries):
                return plan
        return self._options.plan(self._job, platforms[0])
