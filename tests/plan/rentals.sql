CREATE TABLE language (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL);
CREATE TABLE film (
  id INT PRIMARY KEY, title VARCHAR(100) NOT NULL, price DECIMAL(8, 2), minutes SMALLINT, language_id INT,
  released DATE, notes TEXT,
  FOREIGN KEY (language_id) REFERENCES language (id) ON DELETE SET NULL ON UPDATE CASCADE
);
CREATE TABLE actor (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, born DATE);
CREATE TABLE film_actor (
  film_id INT, actor_id INT, PRIMARY KEY (film_id, actor_id),
  FOREIGN KEY (film_id) REFERENCES film (id) ON DELETE CASCADE ON UPDATE CASCADE,
  FOREIGN KEY (actor_id) REFERENCES actor (id) ON DELETE CASCADE ON UPDATE CASCADE
);
CREATE TABLE category (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL, parent_id INT, INDEX (parent_id));
CREATE TABLE film_category (
  film_id INT, category_id INT, PRIMARY KEY (film_id, category_id),
  FOREIGN KEY (film_id) REFERENCES film (id) ON DELETE CASCADE,
  FOREIGN KEY (category_id) REFERENCES category (id)
);
CREATE TABLE store (id INT PRIMARY KEY, city VARCHAR(20));
CREATE TABLE stock (
  store_id INT, film_id INT, copies INT NOT NULL, price DECIMAL(8, 2), PRIMARY KEY (store_id, film_id),
  FOREIGN KEY (store_id) REFERENCES store (id) ON DELETE CASCADE,
  FOREIGN KEY (film_id) REFERENCES film (id) ON DELETE CASCADE
);

INSERT INTO language VALUES (1, 'English'), (2, 'French');
INSERT INTO film VALUES
  (1, 'Harbour Lights', 9.49, 90, 1, '2020-05-01', NULL),
  (2, 'Le Phare', 4.99, 101, 2, '2021-06-02', NULL),
  (3, 'Low Tide', 2.50, 75, 1, NULL, NULL);
INSERT INTO actor VALUES (1, 'First Lead', NULL), (2, 'Second Lead', NULL), (3, 'Extra', NULL);
INSERT INTO film_actor VALUES (1, 1), (2, 1), (2, 2), (3, 3);
INSERT INTO category VALUES (1, 'Fiction', NULL), (2, 'Drama', 1), (3, 'Comedy', 1);
INSERT INTO film_category VALUES (1, 2), (2, 3);
INSERT INTO store VALUES (1, 'Lyon'), (2, 'Leeds');
INSERT INTO stock VALUES (1, 1, 3, 1.50), (1, 2, 1, NULL), (2, 1, 7, 2.00)
