"""Running a launch plan: on a GPU through the CUDA driver, or on a simulator of one."""
