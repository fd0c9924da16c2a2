/* A stand-in for libnvrtc: it knows its version, and compiles nothing. */

int nvrtcVersion(int *major, int *minor) {
    *major = MAJOR;
    *minor = MINOR;
    return 0;
}

const char *nvrtcGetErrorString(int status) { return status ? "NVRTC_ERROR_INTERNAL_ERROR" : "NVRTC_SUCCESS"; }
