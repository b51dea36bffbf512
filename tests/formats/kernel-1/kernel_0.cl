__kernel void scale(__global float* x, float factor) { x[get_global_id(0)] *= factor; }
