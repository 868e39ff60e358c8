"""Long Django jobs that survive deploys, crashes and bugs."""
