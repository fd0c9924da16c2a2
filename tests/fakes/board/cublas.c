/* A stand-in for libcublas: it knows its version, and makes no handle. */

enum { INVALID_VALUE = 7 };

int cublasGetProperty(unsigned property, int *value) {
    static const int version[] = {MAJOR, MINOR, PATCH};
    if (property > 2) return INVALID_VALUE;
    *value = version[property];
    return 0;
}
