-- Run by member a on its first start. Each member fills in ${...} from its own environment.
CREATE ASYNCEVENTLISTENER mirror (
    LISTENERCLASS 'DBSynchronizer'
    INITPARAMS 'url=${TARGET_URL},password=${TARGET_PASSWORD}'
    MANUALSTART false
    BATCHTIMEINTERVAL 100
);

CREATE SOURCE shop (
    SOURCETYPE 'postgres'
    INITPARAMS 'url=${SOURCE_URL},password=${SOURCE_PASSWORD}'
    INCLUDE 'public.*'
) ASYNCEVENTLISTENER (mirror);
