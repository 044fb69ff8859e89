-- Sends each table to a file of its own, leaving out a column, small payments and a whole table.
--   aftercommit serve --init sql/mappings.sql

CREATE ASYNCEVENTLISTENER export (LISTENERCLASS 'FileWriter' INITPARAMS 'path=export/*.jsonl' MANUALSTART false);

CREATE TABLE customers (id int PRIMARY KEY, name text, card_number text) ASYNCEVENTLISTENER (export);
CREATE TABLE payments (id int PRIMARY KEY, amount numeric(8, 2)) ASYNCEVENTLISTENER (export);
CREATE TABLE scratch (id int PRIMARY KEY) ASYNCEVENTLISTENER (export);

OPTIONS FOR export IGNORE NOMAPPINGS, NAMESPACE 'shop';

MAPPINGS FOR export
  SOURCE 'public.customers' TOPIC crm-customers ALIAS 'CUSTOMER' COLUMNS (id, name AS company),
  SOURCE 'public.payments'  TOPIC large-payments OPERATIONS (INSERT) WHERE (amount >= 1000);

INSERT INTO customers VALUES (1, 'Acme', '4111111111111111');
INSERT INTO payments VALUES (1, 12.50), (2, 4200.00);
INSERT INTO scratch VALUES (1);

CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('export', true, 60);
