# shellcheck shell=bash
# Usage: source dask-tls.sh FOLDER
#
# Makes a key and a certificate in FOLDER unless they are there, and tells Dask to accept only
# peers that hold them. Whoever can reach an open scheduler can run code on its workers.
if [[ ! -f $1/tls.key ]]; then
    (
        umask 077
        mkdir -p "$1"
        openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=covidscreen \
            -keyout "$1/tls.key" -out "$1/tls.crt" 2>/dev/null
    )
fi
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$1/tls.crt"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$1/tls.crt"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$1/tls.key"
done
