"""The leader's main job: from a Pending pod to a plan, and from the plan to a binding."""
