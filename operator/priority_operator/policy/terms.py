"""What all the policies that cover a pod add up to. The strictest wins."""

from collections.abc import Iterable
from math import ceil, inf
from typing import NamedTuple, get_args

from priority_operator.model.pods import Pod, Template
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import seconds
from priority_operator.policy.priority import policies_over
from priority_operator.policy.resources import Moves


class Terms(NamedTuple):
    """Each tuple names the policies that impose the term."""

    policies: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    observed: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    confined: tuple[str, ...] = ()
    wait_for: float = 0
    min_run_time: float = 0
    placeholder: bool = False
    override_pdbs_after: float | None = None
    moves: Moves = "WhenBlocked"
    movable: bool | None = None
    max_grace: float = inf  # whole seconds
    ignore_pdbs: bool = False
    budgets_for_it: tuple[str, ...] = ()


_NONE = Terms()


def terms_of(cluster: Cluster, template: Template) -> Terms:
    if not cluster.eviction_policies and not cluster.priority_policies:
        return _NONE
    labels = cluster.namespace_labels(template.namespace)
    covering = [
        each for _, each in sorted(cluster.eviction_policies.items()) if each.covers(labels, template.labels)
    ]
    unreadable = [each.name for each in covering if each.problem]
    unreadable += [each.name for each in policies_over(cluster, template.namespace) if each.problem]
    overrides = (each.spec.as_preemptor.override_pdbs_after for each in covering)
    moves = filter(None, (each.spec.as_preemptor.moves for each in covering))
    movable = (each.spec.as_victim.movable for each in covering)
    graces = filter(None, (each.spec.as_victim.max_grace_period for each in covering))
    return Terms(
        policies=tuple(each.name for each in covering),
        unreadable=tuple(unreadable),
        observed=tuple(each.name for each in covering if each.spec.mode == "Observe"),
        protected=tuple(each.name for each in covering if each.spec.as_victim.protected),
        confined=tuple(
            each.name for each in covering if each.spec.as_preemptor.victims_from == "SameNamespace"
        ),
        wait_for=max((seconds(each.spec.as_preemptor.wait_for) for each in covering), default=0),
        min_run_time=max((seconds(each.spec.as_victim.min_run_time) for each in covering), default=0),
        placeholder=any(each.spec.as_victim.placeholder for each in covering),
        override_pdbs_after=max(map(seconds, filter(None, overrides)), default=None),
        moves=_most_cautious(moves),
        movable=min((each for each in movable if each is not None), default=None),
        max_grace=min((ceil(seconds(each)) for each in graces), default=inf),
        ignore_pdbs=any(each.spec.as_victim.ignore_pdbs for each in covering),
        budgets_for_it=tuple(each.name for each in covering if each.spec.as_preemptor.budget),
    )


def moves_for(cluster: Cluster, pods: Iterable[Pod]) -> Moves:
    """For pods that get room together."""
    return _most_cautious(terms_of(cluster, each).moves for each in {pod.template for pod in pods})


def _most_cautious(settings: Iterable[Moves]) -> Moves:
    return min(settings, key=get_args(Moves).index, default=_NONE.moves)
