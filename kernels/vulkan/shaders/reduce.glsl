// Reductions over a workgroup, in a fixed order. Every lane must call them, and every lane gets the result.

shared float of_subgroup[SUBGROUPS];

void share(float partial) {
    barrier();
    if (subgroupElect()) of_subgroup[gl_SubgroupID] = partial;
    barrier();
}

float workgroup_sum(float value) {
    share(subgroupAdd(value));
    float sum = 0.0;
    [[dont_unroll]] for (uint i = 0; i < SUBGROUPS; i++) sum += of_subgroup[i];
    return sum;
}

float workgroup_max(float value) {
    share(subgroupMax(value));
    float highest = of_subgroup[0];
    [[dont_unroll]] for (uint i = 1; i < SUBGROUPS; i++) highest = max(highest, of_subgroup[i]);
    return highest;
}
