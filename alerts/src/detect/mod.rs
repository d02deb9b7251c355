//! Finds changes in what functions and kernels cost, and names their cause.
