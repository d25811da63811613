"""What-if runs: recorded work through the real scheduler, on a virtual clock."""
