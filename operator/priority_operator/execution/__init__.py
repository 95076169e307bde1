"""Carrying plans out, as pure logic: no I/O and no clock. `controller/preemption/` supplies both."""
