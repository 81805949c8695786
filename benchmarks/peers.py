"""torch as a peer. It is imported on use, so that benchmarks can be collected without it."""


def matmul_topk(q, x, k, step=None):
    """`step` queries at a time, or as many as make 4 GiB of scores."""
    step = step or max(1, 2**30 // len(x))
    ids = [(q[i : i + step] @ x.T).topk(k).indices for i in range(0, len(q), step)]
    if len(ids) == 1:
        return ids[0]
    import torch

    return torch.cat(ids)


def synced(function, *arguments, **keywords):
    import torch

    def call():
        result = function(*arguments, **keywords)
        torch.cuda.synchronize()
        return result

    return call
