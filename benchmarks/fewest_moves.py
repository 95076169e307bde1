"""The most nodes that moves can empty, and the fewest moves for that. It shares no code with the planner."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def most_nodes_by_fewest_moves(nodes, capacity, wanted):
    """Takes the sizes of the pods on each node, and how many empty nodes are wanted at most.

    It may put each pod where it likes, and two may swap places, which no real sequence of moves can do.
    So nothing does better, and the figures may be out of reach.
    """
    sizes = np.array(sorted({size for pods in nodes for size in pods}))
    held = np.array([[pods.count(size) for size in sizes] for pods in nodes])
    each_node, each_cell = np.eye(len(nodes)), np.eye(held.size)
    # The unknowns: is the node emptied; and by node and size, how many pods leave, and how many arrive.
    load, by_size = np.kron(each_node, sizes), np.tile(np.eye(len(sizes)), len(nodes))
    emptied = np.r_[np.ones(len(nodes)), np.zeros(2 * held.size)]
    leaving = np.r_[np.zeros(len(nodes)), np.ones(held.size), np.zeros(held.size)]
    must_leave = np.repeat(each_node, len(sizes), axis=0) * held.reshape(-1, 1)
    constraints = [
        LinearConstraint(np.hstack([capacity * each_node, -load, load]), ub=capacity - held @ sizes),
        LinearConstraint(np.hstack([np.zeros((len(sizes), len(nodes))), -by_size, by_size]), 0, 0),
        LinearConstraint(emptied, ub=wanted),
        # This follows from the first, and makes the solver much faster.
        LinearConstraint(np.hstack([must_leave, -each_cell, 0 * each_cell]), ub=0),
    ]
    result = milp(
        leaving - (held.sum() + 1) * emptied,  # a node is worth more than all moves together
        constraints=constraints,
        integrality=1,
        bounds=Bounds(0, np.r_[np.ones(len(nodes)), held.ravel(), np.full(held.size, capacity)]),
        options={"mip_rel_gap": 0},
    )
    assert result.success, result.message
    return round(emptied @ result.x), round(leaving @ result.x)
