<?xml version="1.0" encoding="UTF-8"?>
<wxsUserExitConfig xmlns="urn:example:user-exit" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
                   xsi:schemaLocation="urn:example:user-exit wxsUserExitConfig.xsd">
  <domains>
    <domain name="east" catalogEndPoints="${EAST}" securityProps="config\\east.properties" writeBehindConfig="T20;C250">
      <clientProperties>
        <objectGrid name="Shop" clientPropertyFile="client.properties"/>
      </clientProperties>
    </domain>
    <domain name="west" catalogEndPoints="${WEST}"/>
  </domains>
  <tableMappings>
    <tableMapping mapName="Customer" objectGridName="Shop" domainRef="east" convertToUpsert="true">
      <keyMetaData className="com.example.CustomerKey">
        <column name="CUSTOMER_ID" propertyName="id"/>
      </keyMetaData>
      <valueMetaData className="com.example.Customer" methodAccess="true">
        <column name="FULL_NAME" propertyName="fullName"/>
      </valueMetaData>
    </tableMapping>
    <tableMapping mapName="StockMap" objectGridName="Depot" domainRef="west" mode="REFRESH" transactionTimeout="60">
      <keyMetaData/>
      <valueMetaData/>
    </tableMapping>
  </tableMappings>
</wxsUserExitConfig>
