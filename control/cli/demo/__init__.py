"""What `takeback demo` runs: the tour, its sample project, and the services around that."""
