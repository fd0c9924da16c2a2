# shellcheck shell=sh
# Prints this machine's facts, each under a line `@@ name`. It writes nothing and reads no input.
# Every fork is slow on a small board, so built-ins do what they can and the reader does the rest.
(
    set +efu
    # Starts the section $1, with the optional value $2.
    fact() { printf '\n@@ %s\n%s\n' "$1" "${2-}"; }
    # Prints the file $1.
    show() { while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done <"$1"; }
    # Sets $line to the first line of the file $1.
    first() { line= && read -r line <"$1"; }
    # Prints the file $2 as the section $1.
    file() { fact "$1" && [ -r "$2" ] && show "$2"; }

    fact home "$HOME"
    fact path "$PATH"
    fact jrun_home "$JRUN_HOME"
    fact jrun && command -v jrun
    PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin
    export LC_ALL=C

    fact uname && uname -sm
    file host /proc/sys/kernel/hostname
    fact id && id
    fact manager
    user=$(id -u)
    for tree in /sys/fs/cgroup /sys/fs/cgroup/systemd; do
        first "$tree/user.slice/user-$user.slice/user@$user.service/init.scope/cgroup.procs" &&
            grep -E '^(Gid|Groups):' "/proc/$line/status" && break
    done
    fact clock && date +%s
    fact glibc && getconf GNU_LIBC_VERSION
    file release /etc/nv_tegra_release
    file meminfo /proc/meminfo
    file swaps /proc/swaps

    store=${JRUN_HOME:-$HOME/.local/share/jrun}
    case $store in /*) ;; *) store=$PWD/$store ;; esac
    while [ -n "$store" ] && [ ! -d "$store" ]; do store=${store%/*}; done
    fact disk && df -Pk "${store:-/}"

    for tree in /sys/firmware/devicetree/base /proc/device-tree; do
        [ -r "$tree/compatible" ] || continue
        file model "$tree/model"
        fact compatible && tr '\0' '\n' <"$tree/compatible"
        break
    done

    file power_status /var/lib/nvpmodel/status
    fact temperatures
    for zone in /sys/class/thermal/thermal_zone*; do
        first "$zone/type"
        name=$line
        first "$zone/temp"
        printf '%s %s\n' "$line" "$name"
    done
    fact gpu_clock
    for device in /sys/class/devfreq/*; do
        case ${device##*/} in *gpu | *gp10b | *gv11b | *ga10b | gpu-gpc-0) show "$device/cur_freq" ;; esac
    done
    fact pci
    for device in /sys/bus/pci/devices/*; do
        first "$device/vendor"
        [ "$line" != 0x10de ] || show "$device/class"
    done

    fact closed
    set --
    for node in /dev/nvmap /dev/nvhost-ctrl /dev/nvhost-ctrl-gpu /dev/nvhost-gpu /dev/nvhost-as-gpu \
        /dev/nvgpu/igpu0/ctrl /dev/nvgpu/igpu0/as /dev/nvgpu/igpu0/channel /dev/nvidiactl /dev/nvidia0 \
        /dev/dri/renderD128; do
        [ -e "$node" ] || continue
        set -- "$@" "$node"
        # /dev/nvmap works at mode 0440.
        [ -r "$node" ] && { [ "$node" = /dev/nvmap ] || [ -w "$node" ]; } || echo "$node"
    done
    fact nodes && [ $# -gt 0 ] && ls -lLd "$@"

    fact libraries
    for folder in /usr/lib/*-linux-gnu /usr/lib/*-linux-gnu/tegra /usr/lib/*-linux-gnu/nvidia \
        /opt/nvidia/l4t-gpu-libs/* /usr/local/cuda/lib64 /usr/lib; do
        for library in "$folder"/libcuda.so.* "$folder"/libnvrtc.so.* "$folder"/libcublas.so.* \
            "$folder"/libcudnn.so.* "$folder"/libnvinfer.so.* "$folder"/libnvonnxparser.so.*; do
            if [ -s "$library" ]; then
                printf 'full %s\n' "$library"
            elif [ -e "$library" ]; then
                printf 'empty %s\n' "$library"
            fi
        done
    done

    fact plugins
    for plugin in /usr/lib/aarch64-linux-gnu/gstreamer-1.0/libgst*.so; do
        [ ! -s "$plugin" ] || echo "${plugin##*/}"
    done

    file cuda_text /usr/local/cuda/version.txt
    file cuda_json /usr/local/cuda/version.json
    fact defines
    grep -shE '^#define +(CUDNN_(MAJOR|MINOR|PATCHLEVEL)|(NV_TENSORRT|TRT)_(MAJOR|MINOR|PATCH))|^< *(POWER_MODEL|PM_CONFIG)' \
        /usr/include/cudnn_version.h /usr/include/cudnn.h /usr/include/*-linux-gnu/cudnn_version*.h \
        /usr/include/*-linux-gnu/cudnn_v7.h /usr/include/*-linux-gnu/NvInferVersion.h \
        /usr/include/NvInferVersion.h /etc/nvpmodel.conf
    fact packages
    [ -r /var/lib/dpkg/status ] &&
        sed -nE '/^Package: (lib(cudnn|nvinfer|nvonnxparsers|cublas)|cuda-(nvrtc|cublas)|nvidia-l4t-core)/,/^$/{/^(Package|Status|Version):/p;}' \
            /var/lib/dpkg/status
    fact end
) </dev/null 2>/dev/null
