"""A sandbox as one rank of a job: `torch.distributed` with no socket, whose collectives the judge passes on."""
