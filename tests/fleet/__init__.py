"""Tests of a fleet, and the rig that they and the benchmark run it on."""
