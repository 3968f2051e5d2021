# shellcheck shell=bash
# Turns --source into a tree of LLVM's source, at $TREE.

# The rest of the monorepo is neither needed nor unpacked.
source_parts() {
  printf '%s\n' "${RUNTIME_PARTS[@]}"
  ((RUNTIMES_ONLY)) || printf '%s\n' llvm clang lld libunwind third-party
}

# Sets SOURCE_KIND and TREE, and refuses what can be seen to be wrong before any work.
resolve_source() {
  TREE=$WORK/source
  if [[ $SOURCE == apt ]]; then
    SOURCE_KIND=apt
  elif [[ $SOURCE =~ ^https?:// ]]; then
    SOURCE_KIND=url
  elif [[ -d $SOURCE ]]; then
    SOURCE_KIND=tree
    SOURCE=$(realpath "$SOURCE")
    TREE=$SOURCE
    check_plain_path --source "$TREE"
    check_tree "$TREE"
  elif [[ -f $SOURCE && -r $SOURCE ]]; then
    SOURCE_KIND=archive
    SOURCE=$(realpath "$SOURCE")
  else
    misuse "--source $SOURCE is not a readable archive, a directory, a URL or 'apt'"
  fi
  case $SOURCE_KIND in
    url) SHA256=${SHA256:-$LLVM_SHA256} ;;
    archive) [[ ${SOURCE##*/} != "${LLVM_URL##*/}" ]] || SHA256=${SHA256:-$LLVM_SHA256} ;;
    *) [[ -z $SHA256 ]] || misuse "--sha256 applies only when --source is an archive or a URL" ;;
  esac
}

version_of_tree() {
  sed -nE 's/^ *set\(LLVM_VERSION_(MAJOR|MINOR|PATCH) ([0-9]+)\)/\2/p' "$1/cmake/Modules/LLVMVersion.cmake" 2>/dev/null |
    paste -sd . || true
}

# The release that --source holds, if that is one of ours, and its tree or its name tells.
release_of_source() {
  local version=${SOURCE##*/llvm-project-}
  [[ ! -d $SOURCE ]] || version=$(version_of_tree "$SOURCE")
  version=${version#llvm-project-}
  if contains "${version%%.*}" "${LLVM_MAJORS[@]}"; then echo "${version%%.*}"; fi
}

check_tree() {
  local tree=$1 part version
  for part in $(source_parts); do
    [[ -d $tree/$part ]] || die "$SOURCE is not the monorepo of LLVM $LLVM_MAJOR: it has no $part/"
  done
  version=$(version_of_tree "$tree")
  [[ $version == "$LLVM_MAJOR".* ]] ||
    die "$SOURCE holds LLVM ${version:-of an unknown version}, and this run builds LLVM $LLVM_MAJOR; see --llvm"
}

sha256_of() { sha256sum <"$1" | cut -d ' ' -f 1; }

# Leaves the checked download at $ARCHIVE. A transfer that was cut short continues where it stopped.
download() {
  ARCHIVE=$WORK/download/$SHA256
  [[ ! -f $ARCHIVE ]] || return 0
  local part=$ARCHIVE.part found status=0
  local curl=(curl --fail --location --silent --show-error --connect-timeout 20 --speed-limit 1 --speed-time 60)
  mkdir -p "$WORK/download"
  if [[ ! -f $part || $(sha256_of "$part") != "$SHA256" ]]; then
    try_logged "${curl[@]}" --continue-at - --output "$part" "$SOURCE" || status=$?
    if ((status == 33)); then # the server takes no ranges
      status=0
      try_logged "${curl[@]}" --output "$part" "$SOURCE" || status=$?
    fi
    ((status == 0)) || die "cannot download $SOURCE: $(tail -n 1 "$LOG")." \
      "Run again to continue, or give a local copy with --source."
  fi
  found=$(sha256_of "$part")
  if [[ $found != "$SHA256" ]]; then
    rm -f "$part"
    die "$SOURCE has SHA-256 $found, expected $SHA256; the download was discarded"
  fi
  mv "$part" "$ARCHIVE"
}

# Writes an apt configuration whose sources are the system's turned into deb-src, and whose state is all in DIR.
write_private_apt() {
  local dir=$1 list='' parts='' file
  eval "$(apt-config shell list Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
  mkdir -p "$dir"/{sources,lists/partial,cache}
  for file in "$list" "$parts"*.list "$parts"*.sources; do
    [[ -f $file && -r $file ]] || continue
    sed -E -e '/^\s*deb-src\s/d' -e 's/^\s*deb(\s)/deb-src\1/' -e 's/^Types:.*/Types: deb-src/I' \
      "$file" >"$dir/sources/${file##*/}"
  done
  # The system's update hooks write to the system's caches.
  cat >"$dir/apt.conf" <<EOF
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$dir/sources";
Dir::State::Lists "$dir/lists";
Dir::Cache "$dir/cache";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
EOF
}

# Leaves the upstream archive of the distribution's source package at $ARCHIVE. apt checks it against signed lists.
download_with_apt() {
  local dir=$WORK/apt package=llvm-toolchain-$LLVM_MAJOR
  if ! is_done apt "$package" || [[ ! -d $dir ]]; then
    forget apt
    rm -rf "$dir"
    write_private_apt "$dir"
    # Third-party repositories often have no sources, so only the next command's failure counts.
    try_logged apt-get -c "$dir/apt.conf" update || true
    (cd "$dir" && logged apt-get -c "$dir/apt.conf" source --download-only "$package")
    mark_done apt "$package"
  fi
  ARCHIVE=$(compgen -G "$dir/${package}_*.orig.tar.*" | grep -v '\.asc$') ||
    die "the source package $package has no single upstream archive; give one with --source"
}

unpack() {
  local staging=$WORK/source.part patterns top
  mapfile -t patterns < <(source_parts | sed 's,^,*/,')
  rm -rf "$staging"
  mkdir "$staging"
  # The test suites are most of the files, and clusters have quotas on those.
  try_logged tar --extract --file "$ARCHIVE" --directory "$staging" --no-same-owner --anchored --wildcards \
    --no-wildcards-match-slash --exclude='*/'{llvm,clang,lld,libc}/{test,unittests} "${patterns[@]}" ||
    die "cannot unpack $SOURCE as an archive of LLVM's monorepo: $(tail -n 2 "$LOG" | head -n 1)"
  top=("$staging"/*)
  check_tree "${top[0]}"
  # The files keep their old dates, so ninja would take objects of another source for up to date.
  rm -rf "$TREE" "$WORK"/{compiler,openmp,offload,amdgcn,nvptx64}
  mv "${top[0]}" "$TREE"
  rm -rf "$staging"
}

get_source() {
  local found
  case $SOURCE_KIND in
    tree) return ;;
    url) download ;;
    apt) download_with_apt ;;
    archive) ARCHIVE=$SOURCE ;;
  esac
  found=$(sha256_of "$ARCHIVE")
  [[ $found == "${SHA256:-$found}" ]] || die "$ARCHIVE has SHA-256 $found, expected $SHA256"
  say "  SHA-256 $found"
  if is_done source "$found" && [[ -d $TREE ]]; then return; fi
  forget source
  unpack
  mark_done source "$found"
}
