"""The solver of linear and integer programs."""

import highspy


def new_model() -> highspy.Highs:
    model = highspy.Highs()
    model.silent()
    model.setOptionValue("threads", 1)  # All models of a process must agree on this.
    model.setOptionValue("mip_rel_gap", 0.0)
    return model
