-- Values that Debezium turns into NULL or into another value.
INSERT INTO kinds (id, price, free, day, texts, numbers)
VALUES (6, 'NaN', repeat('9', 200)::numeric, 'infinity', '{{p,NULL},{"NULL","r,s"}}', '[-1:0]={5,6}');
