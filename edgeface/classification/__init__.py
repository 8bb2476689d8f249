"""The face classification benchmark of Duan, Liao, Zhou and Li. Detection never imports it."""
