#!/usr/bin/env bash
# Builds the sandbox's images from Debian's, conda-forge's and PyPI's packages, so that tests need no image registry.
# The Makefile calls it, and decides what is out of date.
#
#   build.sh rootfs OUT.tar VARIANT PACKAGES   a Debian root file system
#   build.sh pause OUT.tar                     what holds a pod's namespaces
#   build.sh pyspark OUT VERSION               PyPI's Spark, laid out as in the official images
#   build.sh spark OUT.tar VERSION ROOTFS.tar SPARK JAVA_HOME
#                                              a stand-in for the official image, under its name
#   build.sh packages OUT.tar IMAGE.tar FOLDER such an image with these Python packages, as localhost/spark:pandas
#   build.sh binary OUT.tar ROOTFS.tar FILE... only these programs, as localhost/tidepool:dev
#   build.sh base OUT ROOTFS.tar               writes the name of a base image for the Dockerfile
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
        buildah config --env "PATH=$SYSTEM_PATH" "$container"
        buildah commit --quiet --rm "$container" "$name" >/dev/null
    fi
    echo "$name"
}

# Writes the image $1, with the configuration $2, of the layers that follow. It takes a tenth of buildah's time.
assemble() {
    local layer digest layers=() digests=()
    for layer in "${@:3}"; do
        digest=$(openssl dgst -sha256 -r "$layer" | cut -d' ' -f1)
        ln -s "$layer" "$work/$digest"
        layers+=("$digest") digests+=("sha256:$digest")
    done
    list() { printf '"%s",' "$@" | sed 's/,$//'; }
    printf '{"os":"linux","architecture":"%s","config":{%s},"rootfs":{"type":"layers","diff_ids":[%s]}}' \
        "$(dpkg --print-architecture)" "$2" "$(list "${digests[@]}")" >"$work/config.json"
    printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":[%s]}]' "$1" "$(list "${layers[@]}")" >"$work/manifest.json"
    tar --create --dereference --file "$work/out" --directory "$work" manifest.json config.json "${layers[@]}"
}

# Makes the layer $work/$1.tar of the folder $2, which is to be at /$3 and belong to the user $4.
layer() {
    tar --create --file "$work/$1.tar" --directory "$2" --transform "s,^\\.,$3,S" --owner "$4" --group "$4" \
        --numeric-owner --mode a+rX "${@:5}" .
}

SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
case $verb in
rootfs)
    mmdebstrap --quiet --format=tar --variant="$3" --include="$4" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        bookworm "$work/out"
    ;;
pause)
    install -D "$(command -v busybox)" "$work/bin/busybox"
    busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$work/bin/{}"
    layer bin "$work/bin" bin 0
    # With a shared process namespace this is PID 1, which must reap orphans and leave on SIGTERM.
    assemble localhost/pause:1 '"Env":["PATH=/bin"],
        "Entrypoint":["/bin/sh","-c","trap \"exit 0\" TERM; sleep 2147483647 & wait"]' "$work/bin.tar"
    ;;
pyspark)
    /usr/bin/python3 -m venv "$work/python"
    "$work/python/bin/pip" download --quiet --no-deps --dest "$work" "pyspark==$3"
    mkdir -p "$work/source" "$work/out/"{python,work-dir}
    tar -xzf "$work"/pyspark-*.tar.gz -C "$work/source" --strip-components 1
    mv "$work/source/deps/"{bin,sbin,jars,examples} "$work/out"
    mv "$work/source/"{pyspark,lib} "$work/out/python"
    chmod +x "$work/out/"{bin,sbin}/*
    chmod g+w "$work/out/work-dir"
    echo "Spark $3" >"$work/out/RELEASE"
    rm -rf "$out"
    ;;
spark)
    # It keeps what an operator can trip on: an entrypoint, a user given by name, no home directory, no conf/,
    # and Spark's programs off the PATH.
    install -D "$here/entrypoint.sh" "$work/root/opt/entrypoint.sh"
    mkdir "$work/root/opt/java"
    tar --extract --file "$4" --directory "$work/root" ./etc/passwd ./etc/group
    echo 'spark:x:185:185::/nonexistent:/bin/sh' >>"$work/root/etc/passwd"
    echo 'spark:x:185:' >>"$work/root/etc/group"
    layer root "$work/root" . 0
    layer java "$6" opt/java/openjdk 0 --exclude jmods --exclude src.zip
    layer spark "$5" opt/spark 185
    assemble "apache/spark:$3" '"User":"spark","WorkingDir":"/opt/spark/work-dir","Entrypoint":["/opt/entrypoint.sh"],
        "Env":["SPARK_HOME=/opt/spark","JAVA_HOME=/opt/java/openjdk","LANG=C.UTF-8",
        "PATH=/opt/java/openjdk/bin:'$SYSTEM_PATH'"]' "$4" "$work/"{root,java,spark}.tar
    ;;
packages)
    mkdir "$work/image"
    tar --extract --file "$3" --directory "$work/image"
    layer packages "$4" usr/lib/python3/dist-packages 0
    mapfile -t layers < <(grep -oE '[0-9a-f]{64}' "$work/image/manifest.json")
    assemble localhost/spark:pandas "$(tr -d '\n' <"$work/image/config.json" | sed -E 's/.*"config":\{([^}]*)\}.*/\1/')" \
        "${layers[@]/#/$work/image/}" "$work/packages.tar"
    ;;
binary)
    install -D --target-directory "$work/bin" "${@:4}"
    layer bin "$work/bin" usr/local/bin 0
    assemble localhost/tidepool:dev '"User":"65532:65532","Env":["PATH='$SYSTEM_PATH'"]' "$3" "$work/bin.tar"
    ;;
base)
    base_image "$3" >"$work/out"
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
