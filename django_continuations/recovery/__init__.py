"""Tells a live execution from a dead one, and takes the job from a dead one."""
