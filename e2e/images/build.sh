#!/usr/bin/env bash
# Builds the sandbox's images from Debian's and PyPI's packages, so that tests need no image registry.
# The Makefile calls it, and decides what is out of date.
#
#   build.sh rootfs OUT.tar VARIANT PACKAGES   a Debian root file system
#   build.sh pause OUT.tar                     what holds a pod's namespaces
#   build.sh spark OUT.tar VERSION ROOTFS.tar  PySpark, laid out and named as the official image
#   build.sh tidepool OUT.tar STAGE ROOTFS.tar the Dockerfile's runtime stage around the files in STAGE
#       [TAG DOCKERFILE]                       with another tag than `dev`, from another Dockerfile
#   build.sh store OUT IMAGE.tar...            a containerd root with these images unpacked
set -euo pipefail
here=$(dirname "$(realpath "$0")")
verb=$1 out=$(realpath -m "$2")
mkdir -p "$(dirname "$out")"
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$work"' EXIT

# Storage of its own, and mounts that end with the command, keep buildah out of the host's containers.
buildah() {
    unshare --mount buildah --root "$CACHE/buildah" --runroot "$CACHE/buildah-run" --storage-driver overlay "$@"
}

# Builds an image with the remaining arguments, and saves it under the name $1.
save() {
    buildah build --quiet --layers --isolation chroot --pull-never --iidfile "$work/id" "${@:2}" >/dev/null
    buildah push --quiet "$(<"$work/id")" "docker-archive:$work/out:$1"
}

# Prints the name of an image made of the root file system $1, and makes it if need be.
base_image() {
    local name container
    name=localhost/$(basename "$1" .tar):$(stat -c %Y "$1")
    if ! buildah inspect --type image "$name" >/dev/null 2>&1; then
        container=$(buildah from scratch)
        buildah add --quiet "$container" "$1" / >/dev/null
        buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
        buildah commit --quiet --rm "$container" "$name" >/dev/null
    fi
    echo "$name"
}

case $verb in
rootfs)
    mmdebstrap --quiet --format=tar --variant="$3" --include="$4" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        bookworm "$work/out"
    ;;
pause)
    cp "$(command -v busybox)" "$work/busybox"
    save localhost/pause:1 -f "$here/pause.Dockerfile" "$work"
    ;;
spark)
    "$CACHE/python/bin/pip" download --quiet --no-deps --dest "$work" "pyspark==$3"
    mkdir -p "$work/source" "$work/context/spark/"{python,work-dir}
    tar -xzf "$work"/pyspark-*.tar.gz -C "$work/source" --strip-components 1
    mv "$work/source/deps/"{bin,sbin,jars,examples} "$work/context/spark"
    mv "$work/source/"{pyspark,lib} "$work/context/spark/python"
    chmod +x "$work/context/spark/"{bin,sbin}/*
    echo "Spark $3" >"$work/context/spark/RELEASE"
    save "apache/spark:$3" --build-arg "BASE=$(base_image "$4")" -f "$here/spark.Dockerfile" "$work/context"
    ;;
tidepool)
    save "localhost/tidepool:${5:-dev}" --build-arg "RUNTIME_IMAGE=$(base_image "$4")" \
        --build-context "build=$3" --target runtime -f "${6:-$here/../../Dockerfile}" "$work"
    # Each build leaves a layer of binaries behind. The layers beneath it stay, since the new image uses them.
    if [[ -f $out.id ]] && ! cmp -s "$out.id" "$work/id"; then
        buildah rmi "$(<"$out.id")" >/dev/null 2>&1 || true
    fi
    cp "$work/id" "$out.id"
    ;;
store)
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' \
        >"$work/config.toml"
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --mount --net --pid --fork --kill-child --mount-proc bash -euc '
        mount -t tmpfs tmpfs /run
        containerd --config "$0/config.toml" --root "$0/out" --log-level error &
        for image; do ctr --namespace k8s.io images import "$image" >/dev/null; done
        kill $! && wait' "$work" "${@:3}"
    rm -rf "$out"
    ;;
*)
    echo "build.sh: unknown verb $verb" >&2
    exit 2
    ;;
esac
mv "$work/out" "$out"
