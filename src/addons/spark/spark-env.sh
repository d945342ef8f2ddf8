# shellcheck shell=bash
# Spark's spark-class sources this file before it starts the history server.

# Prints each key of the Secret in the directory $1 as a line of a Java properties file.
print_secret_properties() (
  backslash=\\
  for file in "$1"/* "$1"/.[!.]*; do
    [[ -f $file ]] || continue
    value=$(<"$file") || exit
    value=${value//"$backslash"/"$backslash$backslash"}
    value=${value//$'\n'/"${backslash}n"}
    printf '%s=%s\n' "${file##*/}" "${value//$'\r'/"${backslash}r"}" || exit
  done
)

# The history server exits if its log directory is missing, and in S3 a prefix is missing until it has an object.
create_log_directory() (
  directory='' properties='' escaped_end=']]]]><![CDATA[>'
  while IFS= read -r line; do
    key=${line%%=*} value=${line#*=}
    [[ $value != \\[\ =:#!]* ]] || value=${value:1}
    { LC_ALL=C.UTF-8 printf -v value %b "$value"; } 2>/dev/null
    case $key in
    spark.history.fs.logDirectory) directory=$value ;;
    spark.hadoop.*)
      properties+="<property><name><![CDATA[${key#spark.hadoop.}]]></name>"
      properties+="<value><![CDATA[${value//]]>/$escaped_end}]]></value></property>"
      ;;
    esac
  done <"$SPARK_CONF_DIR/spark-defaults.conf"
  # Spark expands variables in the directory's name, and this script cannot.
  [[ $directory != *"\${"* && ($directory != file://* || ! -d ${directory#file://}) ]] || exit 0
  # A file keeps credentials off the command line. Hadoop's shell also requires a core-site.xml on the class path, where
  # this one comes after any that the image has.
  temporary=$(mktemp -d) || exit
  trap 'rm -r "$temporary"' EXIT
  printf '<configuration>%s</configuration>' "$properties" >"$temporary/core-site.xml"
  SPARK_DIST_CLASSPATH=${SPARK_DIST_CLASSPATH:+$SPARK_DIST_CLASSPATH:}$temporary SPARK_ENV_LOADED=1 \
    SPARK_DRIVER_MEMORY=192m "$SPARK_HOME/bin/spark-class" org.apache.hadoop.fs.FsShell \
    -conf "$temporary/core-site.xml" -D fs.permissions.umask-mode=002 -mkdir -p "$directory"
)

if [[ -d $SPARK_CONF_DIR/../secret ]]; then
  # The later of two lines for one property wins. The server must not start without the Secret's properties.
  { print_secret_properties "$SPARK_CONF_DIR/../secret" && cat "$SPARK_CONF_DIR/spark-defaults.conf"; } \
    >"$SPARK_CONF_DIR/../merged/spark-defaults.conf" || exit 1
  export SPARK_CONF_DIR=$SPARK_CONF_DIR/../merged
fi
create_log_directory || echo "rollcall: cannot create the log directory, so the history server needs it to exist" >&2
unset -f print_secret_properties create_log_directory
