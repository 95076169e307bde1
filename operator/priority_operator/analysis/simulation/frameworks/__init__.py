"""The pods that frameworks' controllers make of their custom resources, and in what order.

Each module follows its project's source. `rollout.py` plays the result in a simulation.
"""
