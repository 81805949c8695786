"""Many runs: sweeps, the search for the highest rate, and the five-part study."""
